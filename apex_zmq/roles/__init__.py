"""The programs: each is a loop that joins one part to the sockets and the store."""
