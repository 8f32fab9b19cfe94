from apex_zmq.cli import main

main()
