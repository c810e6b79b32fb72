"""What both native back ends need to compile: the disk cache, sources, structs and expressions."""
