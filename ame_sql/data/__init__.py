"""From a source to validated units with packed keys, and samples of them."""
