"""The step engine. A flow is a durable state machine, such as a settlement or a payout."""
