/** The messages and services of the package `statelatch.v1`. */

export * from "./gen/statelatch/v1/admin_service_pb.js";
export * from "./gen/statelatch/v1/agent_service_pb.js";
export * from "./gen/statelatch/v1/audit_service_pb.js";
export * from "./gen/statelatch/v1/caller_service_pb.js";
export * from "./gen/statelatch/v1/decision_pb.js";
export * from "./gen/statelatch/v1/error_pb.js";
export * from "./gen/statelatch/v1/prompt_pb.js";
export * from "./gen/statelatch/v1/record_pb.js";
export * from "./gen/statelatch/v1/review_service_pb.js";
export * from "./gen/statelatch/v1/session_pb.js";
