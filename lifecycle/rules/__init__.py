"""Pure decisions, a folder for each topic. No client and no clock."""
