// Conformance plays the scenario that tests/languages/scenario.py describes.
package main

import (
	"context"
	"fmt"
	"math"
	"os"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"statelatch/examples/orderingv1"
	pb "statelatch/v1"
)

var (
	sessionID  = os.Args[1]
	ctx        = context.Background()
	admin      = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+os.Args[2])
	connection = must(grpc.NewClient(os.Getenv("STATELATCH_SIDECAR"),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy()))
	agent = pb.NewAgentServiceClient(connection)
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func short(prefix string, value fmt.Stringer) string {
	return strings.TrimPrefix(value.String(), prefix)
}

func typed(action string, params proto.Message) *pb.Call {
	return &pb.Call{Action: action, Arguments: &pb.Call_Params{Params: must(anypb.New(params))}}
}

func propose(requestID string, call *pb.Call) *pb.Decision {
	return must(agent.Propose(ctx, &pb.ProposeRequest{
		SessionId: sessionID, RequestId: requestID, Proposal: &pb.ProposeRequest_Call{Call: call},
	})).Decision
}

func tool(grant *pb.Grant) proto.Message {
	params := must(grant.Params.UnmarshalNew())
	if order, ok := params.(*orderingv1.Order); ok {
		fmt.Println("ran pay", order.OrderId, order.TotalCents)
		return order
	}
	query := params.(*orderingv1.SearchDocs).Query
	fmt.Println("ran search_docs", query)
	found := &orderingv1.Product{ProductId: "1", Name: query, PriceCents: math.MaxInt64}
	return &orderingv1.SearchResult{Products: []*orderingv1.Product{found}}
}

func settle(step string, decision *pb.Decision) {
	outcome, age := decision.Outcome, "new"
	if decision.Duplicate {
		age = "duplicate"
	} else if decision.Verdict == pb.Verdict_VERDICT_ALLOW {
		result := &pb.ReportRequest_Result{Result: must(anypb.New(tool(decision.Grant)))}
		report := &pb.ReportRequest{DecisionId: decision.DecisionId, Report: result}
		outcome = must(agent.Report(ctx, report)).Outcome
	}
	fmt.Println(step, short("VERDICT_", decision.Verdict), short("REASON_", decision.Reason), age,
		short("OUTCOME_", outcome))
	for _, finding := range decision.Findings {
		fmt.Println("  finding", finding.Rule)
	}
	if decision.Verdict == pb.Verdict_VERDICT_DENY {
		fmt.Println("  message", decision.Findings[0].Message)
	}
}

func watch(cursor string, until pb.RecordKind) string {
	streaming, cancel := context.WithCancel(admin)
	defer cancel()
	request := &pb.WatchRecordsRequest{Cursor: cursor, Filter: &pb.RecordFilter{SessionId: sessionID}}
	stream := must(pb.NewAuditServiceClient(connection).WatchRecords(streaming, request))
	for {
		response := must(stream.Recv())
		for _, record := range response.Records {
			fmt.Println("record", record.Sequence, short("RECORD_KIND_", record.Kind))
			if record.Kind == until {
				return response.Cursor
			}
		}
	}
}

func main() {
	must(agent.OpenSession(ctx, &pb.OpenSessionRequest{SessionId: sessionID}))
	search := typed("search_docs", &orderingv1.SearchDocs{Query: "书桌 café 🪑"})
	settle("allow", propose("search", search))
	cursor := watch("", pb.RecordKind_RECORD_KIND_OUTCOME)
	settle("duplicate", propose("search", search))
	foreign := &pb.Call_ParamsJson{ParamsJson: `{"order_id": "заказ-1", "total_cents": 1}`}
	settle("deny", propose("foreign", &pb.Call{Action: "pay", Arguments: foreign}))

	review := propose("large", typed("pay", &orderingv1.Order{OrderId: "订单-1", TotalCents: 1<<53 + 1}))
	settle("review", review)
	must(pb.NewReviewServiceClient(connection).ResolveReview(admin,
		&pb.ResolveReviewRequest{RequestId: "approve", DecisionId: review.DecisionId, Approve: true}))
	claim := &pb.ClaimGrantRequest{DecisionId: review.DecisionId, RequestId: "claim"}
	settle("claim", must(agent.ClaimGrant(ctx, claim)).Decision)

	view := &pb.GetSessionRequest{SessionId: sessionID, EntityView: pb.EntityView_ENTITY_VIEW_PACKED}
	packed := must(agent.GetSession(ctx, view)).Session.Entities["purchase"].Value
	purchase := must(packed.UnmarshalNew()).(*orderingv1.Purchase)
	product := purchase.ProductsSeen["1"]
	fmt.Println("purchase", purchase.TotalCents, product.Name, product.PriceCents)
	must(agent.CloseSession(ctx, &pb.CloseSessionRequest{SessionId: sessionID}))
	watch(cursor, pb.RecordKind_RECORD_KIND_SESSION_CLOSED)
}
