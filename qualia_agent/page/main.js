// Each part sets itself up as it is imported.

import "./auth.js";
import "./double-press.js";
import "./header.js";
import "./tabs.js";
import "./atlas.js";
import "./console.js";
import "./charging.js";
import "./confirm.js";
import "./pulse.js";
import "./river.js";
import "./workbench.js";
import "./models.js";
import { startFeed } from "./feed.js";

startFeed();
