"""What users hold (feature files, tables, images with captions), turned into `Items`."""
