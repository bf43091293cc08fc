"""When a member has Failed, and whether it is kept for diagnosis. What is done about it belongs in `triggers`."""
