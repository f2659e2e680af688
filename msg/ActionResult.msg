# The result of a goal whose server has restarted since the goal was sent.

string action
string goal_id    # in hexadecimal
uint8[] response  # the answer of the action's get_result service, serialized
