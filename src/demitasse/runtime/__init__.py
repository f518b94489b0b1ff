"""Running graphs: variables, plans, tuning and replay."""
