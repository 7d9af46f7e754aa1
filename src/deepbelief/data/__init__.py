"""Files in and out. Readers find a table's layout, and leave what its cells mean to `columns`."""
