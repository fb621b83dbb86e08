"""The generated stubs of the `statelatch.v1` contract."""
