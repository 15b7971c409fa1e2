"""BPMN files, from a draft to a published version."""
