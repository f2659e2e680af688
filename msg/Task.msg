# One thing to do at a waypoint, at rest. Leave the fields of other kinds empty.

string kind        # wait, picture, trigger or confirm
float64 seconds    # wait
string topic       # picture: an Image or CompressedImage topic; empty for missions.image_topic
string service     # trigger: a std_srvs/Trigger service
string prompt      # confirm
float64 timeout_s  # 0 for the kind's default
string on_failure  # continue, skip or fail; empty for the kind's default
