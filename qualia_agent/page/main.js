// Each part sets itself up as it is imported.

import "./double-press.js";
import "./header.js";
import "./stop.js";
import "./tabs.js";
import "./atlas.js";
import "./console.js";
import "./charging.js";
import "./confirm.js";
import "./pulse.js";
import "./river.js";
import "./workbench.js";
import "./models.js";
import { takeTokenFromUrl } from "./auth.js";
import { startFeed } from "./feed.js";

takeTokenFromUrl().then(startFeed);
