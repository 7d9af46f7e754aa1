"""What a table's columns mean. A column is fitted once, and then parses, encodes and decodes its cells for good."""
