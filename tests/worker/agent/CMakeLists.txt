traind_test(agent_test PRIVATE traind_agent)
