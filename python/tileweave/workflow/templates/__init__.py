"""What `tileweave op new` copies."""
