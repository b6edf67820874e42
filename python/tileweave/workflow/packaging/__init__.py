"""What `tileweave op package` writes."""
