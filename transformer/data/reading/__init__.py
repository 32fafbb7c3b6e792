"""From users' files to lines and pairs: text, and tables of any format."""
