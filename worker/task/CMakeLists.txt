# What the coordinator, the worker and its ranks must agree on about a task.
traind_library(traind_task PUBLIC traind_plan traind_spec absl::time)
