"""What people see: reports, the server with its viewer, and the command line."""
