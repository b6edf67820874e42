"""What `tileweave op` runs. The command is the interface."""
