import com.google.protobuf.Any;
import com.google.protobuf.InvalidProtocolBufferException;
import com.google.protobuf.Message;
import io.grpc.Channel;
import io.grpc.ManagedChannelBuilder;
import java.util.UUID;
import java.util.concurrent.TimeUnit;
import ordering.v1.Ordering.Product;
import ordering.v1.Ordering.Purchase;
import ordering.v1.Ordering.SearchDocs;
import ordering.v1.Ordering.SearchResult;
import statelatch.v1.AgentServiceGrpc;
import statelatch.v1.Call;
import statelatch.v1.EntityView;
import statelatch.v1.GetSessionRequest;
import statelatch.v1.Grant;
import statelatch.v1.OpenSessionRequest;
import statelatch.v1.ProposeRequest;
import statelatch.v1.ReportRequest;
import statelatch.v1.Verdict;

/** Guards one tool of examples/ordering, with typed params, result and entities. */
public record QuickStart(Channel channel, String sessionId) {
  interface Tool {
    Message run(Grant grant) throws Exception;
  }

  static SearchResult searchDocs(Grant grant) throws InvalidProtocolBufferException {
    var query = grant.getParams().unpack(SearchDocs.class).getQuery();
    var found = Product.newBuilder().setProductId("100042").setName("oak " + query);
    return SearchResult.newBuilder().addProducts(found.setPriceCents(45000)).build();
  }

  /** A deadline is a point in time, so each call takes a new one. */
  AgentServiceGrpc.AgentServiceBlockingStub agent() {
    return AgentServiceGrpc.newBlockingStub(channel).withDeadlineAfter(10, TimeUnit.SECONDS);
  }

  /** Proposes an action and, if it is granted, runs the tool and reports what came of it. */
  void guard(String action, Message params, Tool tool) {
    var proposal =
        ProposeRequest.newBuilder()
            .setSessionId(sessionId)
            .setRequestId(UUID.randomUUID().toString())
            .setCall(Call.newBuilder().setAction(action).setParams(Any.pack(params)));
    var decision = agent().propose(proposal.build()).getDecision();
    var allowed = decision.getVerdict() == Verdict.VERDICT_ALLOW && decision.hasGrant();
    if (!allowed || decision.getDuplicate()) {
      System.out.println("refused: " + decision.getMessage());
      return;
    }

    var report = ReportRequest.newBuilder().setDecisionId(decision.getDecisionId());
    try {
      report.setResult(Any.pack(tool.run(decision.getGrant())));
    } catch (Exception failure) {
      // Use setError only when the action certainly had no effect.
      report.setUnknown(failure.toString());
    }
    System.out.println("ran " + action);
    agent().report(report.build());
  }

  void shop() throws InvalidProtocolBufferException {
    var open = OpenSessionRequest.newBuilder().setSessionId(sessionId).setSubject("customer-1");
    agent().openSession(open.build());
    for (var query : new String[] {"", "desk"}) {
      guard("search_docs", SearchDocs.newBuilder().setQuery(query).build(), QuickStart::searchDocs);
    }

    var read = GetSessionRequest.newBuilder().setSessionId(sessionId);
    var reply = agent().getSession(read.setEntityView(EntityView.ENTITY_VIEW_PACKED).build());
    var packed = reply.getSession().getEntitiesOrThrow("purchase").getValue();
    for (var product : packed.unpack(Purchase.class).getProductsSeenMap().values()) {
      System.out.println("seen: " + product.getName() + ", " + product.getPriceCents() + " cents");
    }
  }

  public static void main(String[] arguments) throws InvalidProtocolBufferException {
    var address = System.getenv().getOrDefault("STATELATCH_SIDECAR", "127.0.0.1:7433");
    var channel =
        ManagedChannelBuilder.forTarget(address)
            .usePlaintext()
            .proxyDetector(target -> null) // An HTTP proxy must not carry grants.
            .build();
    try {
      new QuickStart(channel, UUID.randomUUID().toString()).shop();
    } finally {
      channel.shutdownNow();
    }
  }
}
