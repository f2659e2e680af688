"""The colours. Colour is never the only cue: a word or a symbol always goes with it."""

BACKGROUND, BAR, RULE = "#0f1318", "#1b222b", "#36414f"
TEXT, DIM = "#d7dde5", "#8793a3"
GOOD, WARN, BAD, ACCENT = "#5fd38d", "#f0b84e", "#ff6b6b", "#5cb8ff"
FLOOR, SWEPT, WALL, SLOW = "#1b232e", "#1d4038", "#aab6c6", "#c9d36a"
ALARM = "bold #ffffff on #c62828"
