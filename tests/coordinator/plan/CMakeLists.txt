tandem_test(plan_test SOURCES *.cpp LINKS tandem_plan)
