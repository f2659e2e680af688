# A patrol with tasks, for `qualia mission submit --file`. The fields are those of POST /missions.
kind: patrol
timeout_s: 1800
waypoints:
  - place: boiler room
    tasks:
      - {kind: trigger, service: lamp/on}
      - {kind: wait, seconds: 2}
      - {kind: picture}
      - {kind: trigger, service: lamp/off}
  - [4.5, -2]
  - place: reception
    tasks:
      - {kind: confirm, prompt: Sign for the round, timeout_s: 120}
