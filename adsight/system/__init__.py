"""What the library and the three commands need of the operating system."""
