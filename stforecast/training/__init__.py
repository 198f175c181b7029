"""The only home of Lightning."""
