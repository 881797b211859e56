"""Whatever does the work of a task. None of them decides whether it is done."""
