"""A weighted model whose rows are divided into groups, evaluated one group at a time."""
