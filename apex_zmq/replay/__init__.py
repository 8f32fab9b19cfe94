"""The replay: it holds experience in a table, and serves batches from it."""
