"""From a Python call to a launch: checks, plans and the ReduceArg."""
