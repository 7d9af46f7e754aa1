"""Reading data sets, image folders, tables and arrays."""
