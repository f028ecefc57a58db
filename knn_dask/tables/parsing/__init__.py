"""Parse cells: `survey` counts what a column holds, `column_type` decides, `cells` converts."""
