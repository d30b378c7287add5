"""The ledger, fitting and policies. Pure: no I/O and no clock."""
