import com.google.protobuf.Any;
import com.google.protobuf.InvalidProtocolBufferException;
import com.google.protobuf.Message;
import io.grpc.Channel;
import io.grpc.ClientInterceptors;
import io.grpc.ManagedChannelBuilder;
import io.grpc.Metadata;
import io.grpc.stub.MetadataUtils;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.stream.Collectors;
import ordering.v1.Ordering;
import statelatch.v1.*;

/** Plays the scenario that tests/languages/scenario.py describes. */
public record Conformance(
    AgentServiceGrpc.AgentServiceBlockingStub agent, Channel admin, String sessionId) {
  static final PrintStream OUT = new PrintStream(System.out, true, StandardCharsets.UTF_8);

  static void say(Object... words) {
    OUT.println(Arrays.stream(words).map(Conformance::word).collect(Collectors.joining(" ")));
  }

  static String word(Object value) {
    var prefix = "^(VERDICT|REASON|OUTCOME|RECORD_KIND)_";
    return value instanceof Enum<?> named ? named.name().replaceFirst(prefix, "") : "" + value;
  }

  static Call.Builder typed(String action, Message.Builder params) {
    return Call.newBuilder().setAction(action).setParams(Any.pack(params.build()));
  }

  static Message tool(Grant grant) throws InvalidProtocolBufferException {
    if (grant.getAction().equals("pay")) {
      var order = grant.getParams().unpack(Ordering.Order.class);
      say("ran pay", order.getOrderId(), order.getTotalCents());
      return order;
    }
    var query = grant.getParams().unpack(Ordering.SearchDocs.class).getQuery();
    say("ran search_docs", query);
    var found = Ordering.Product.newBuilder().setProductId("1").setName(query);
    found.setPriceCents(Long.MAX_VALUE);
    return Ordering.SearchResult.newBuilder().addProducts(found).build();
  }

  Decision propose(String requestId, Call.Builder call) {
    var request = ProposeRequest.newBuilder().setSessionId(sessionId).setRequestId(requestId);
    return agent.propose(request.setCall(call).build()).getDecision();
  }

  void settle(String step, Decision decision) throws InvalidProtocolBufferException {
    var outcome = decision.getOutcome();
    if (decision.getVerdict() == Verdict.VERDICT_ALLOW && !decision.getDuplicate()) {
      var report = ReportRequest.newBuilder().setDecisionId(decision.getDecisionId());
      report.setResult(Any.pack(tool(decision.getGrant())));
      outcome = agent.report(report.build()).getOutcome();
    }
    var age = decision.getDuplicate() ? "duplicate" : "new";
    say(step, decision.getVerdict(), decision.getReason(), age, outcome);
    decision.getFindingsList().forEach(finding -> say("  finding", finding.getRule()));
    if (decision.getVerdict() == Verdict.VERDICT_DENY) {
      say("  message", decision.getFindings(0).getMessage());
    }
  }

  String watch(String cursor, RecordKind until) throws Exception {
    var filter = RecordFilter.newBuilder().setSessionId(sessionId);
    var request = WatchRecordsRequest.newBuilder().setCursor(cursor).setFilter(filter).build();
    var stream = AuditServiceGrpc.newBlockingV2Stub(admin).watchRecords(request);
    while (true) {
      var response = stream.read();
      for (var record : response.getRecordsList()) {
        say("record", record.getSequence(), record.getKind());
        if (record.getKind() == until) {
          stream.cancel("enough", null);
          return response.getCursor();
        }
      }
    }
  }

  void play() throws Exception {
    agent.openSession(OpenSessionRequest.newBuilder().setSessionId(sessionId).build());
    var search = typed("search_docs", Ordering.SearchDocs.newBuilder().setQuery("书桌 café 🪑"));
    settle("allow", propose("search", search));
    var cursor = watch("", RecordKind.RECORD_KIND_OUTCOME);
    settle("duplicate", propose("search", search));
    var foreign = "{\"order_id\": \"заказ-1\", \"total_cents\": 1}";
    settle("deny", propose("foreign", Call.newBuilder().setAction("pay").setParamsJson(foreign)));

    var large = Ordering.Order.newBuilder().setOrderId("订单-1").setTotalCents((1L << 53) + 1);
    var review = propose("large", typed("pay", large));
    settle("review", review);
    var answer = ResolveReviewRequest.newBuilder().setRequestId("approve").setApprove(true);
    answer.setDecisionId(review.getDecisionId());
    ReviewServiceGrpc.newBlockingStub(admin).resolveReview(answer.build());
    var claim = ClaimGrantRequest.newBuilder().setDecisionId(review.getDecisionId());
    settle("claim", agent.claimGrant(claim.setRequestId("claim").build()).getDecision());

    var read = GetSessionRequest.newBuilder().setSessionId(sessionId);
    var reply = agent.getSession(read.setEntityView(EntityView.ENTITY_VIEW_PACKED).build());
    var packed = reply.getSession().getEntitiesOrThrow("purchase").getValue();
    var purchase = packed.unpack(Ordering.Purchase.class);
    var product = purchase.getProductsSeenOrThrow("1");
    say("purchase", purchase.getTotalCents(), product.getName(), product.getPriceCents());
    agent.closeSession(CloseSessionRequest.newBuilder().setSessionId(sessionId).build());
    watch(cursor, RecordKind.RECORD_KIND_SESSION_CLOSED);
  }

  public static void main(String[] arguments) throws Exception {
    var target = ManagedChannelBuilder.forTarget(System.getenv("STATELATCH_SIDECAR"));
    var channel = target.usePlaintext().proxyDetector(address -> null).build();
    var token = new Metadata();
    var name = Metadata.Key.of("authorization", Metadata.ASCII_STRING_MARSHALLER);
    token.put(name, "Bearer " + arguments[1]);
    var admin =
        ClientInterceptors.intercept(channel, MetadataUtils.newAttachHeadersInterceptor(token));
    try {
      new Conformance(AgentServiceGrpc.newBlockingStub(channel), admin, arguments[0]).play();
    } finally {
      channel.shutdownNow();
    }
  }
}
