"""The colours. Colour is never the only cue: a word or a symbol always goes with it."""

BACKGROUND, BAR, RULE = "#0f1318", "#1b222b", "#36414f"
TEXT, DIM = "#d7dde5", "#8793a3"
GOOD, WARN, BAD, ACCENT = "#5fd38d", "#f0b84e", "#ff6b6b", "#5cb8ff"
FLOOR, WALL = "#1b232e", "#aab6c6"
ALARM = "bold #ffffff on #c62828"
