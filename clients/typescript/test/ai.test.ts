/** The tests that need the shop's policy. They share a process, so that they share a sidecar. */

import "./ai/adapter.js";
import "./ai/anthropic.js";
import "./ai/guarded.js";
