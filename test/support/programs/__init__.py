"""Programs that the system tests run beside a stack."""
