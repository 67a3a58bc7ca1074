"""The guard of the C ABI. An ABI is a set of named facts, which a later one must all keep."""
