"""Business processes: BPMN diagrams that read events and call the services."""
