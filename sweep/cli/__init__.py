"""The command-line interface: argument parsing, exit statuses and terminal output."""
