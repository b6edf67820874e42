"""What a kernel can say. Each function emits ops of the tile dialect."""
