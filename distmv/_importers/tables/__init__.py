"""CSV and Parquet tables. Arrow parses the first; DuckDB reads the second, and pairs IDs."""

from distmv._utils.extras import require

require("pyarrow", "tables")
require("duckdb", "tables")
