"""Several hosts on one study. Only a distributed command imports this."""
