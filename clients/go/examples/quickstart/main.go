// Quickstart guards one tool of examples/ordering, with typed params, result and entities.
package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"statelatch/examples/orderingv1"
	pb "statelatch/v1"
)

// Every call is safe to repeat unchanged, so gRPC may retry it.
const retries = `{"methodConfig": [{
	"name": [{"service": "statelatch.v1.AgentService"}],
	"retryPolicy": {"maxAttempts": 5, "initialBackoff": "0.2s", "maxBackoff": "2s",
		"backoffMultiplier": 2, "retryableStatusCodes": ["UNAVAILABLE"]}}]}`

func searchDocs(grant *pb.Grant) (proto.Message, error) {
	var params orderingv1.SearchDocs
	if err := grant.GetParams().UnmarshalTo(&params); err != nil {
		return nil, err
	}
	found := &orderingv1.Product{ProductId: "100042", Name: "oak " + params.Query, PriceCents: 45000}
	return &orderingv1.SearchResult{Products: []*orderingv1.Product{found}}, nil
}

// guard proposes an action and, if it is granted, runs the tool and reports what came of it.
func guard(ctx context.Context, agent pb.AgentServiceClient, sessionID, action string,
	params proto.Message, tool func(*pb.Grant) (proto.Message, error)) error {
	packed, err := anypb.New(params)
	if err != nil {
		return err
	}
	call := &pb.Call{Action: action, Arguments: &pb.Call_Params{Params: packed}}
	reply, err := agent.Propose(ctx, &pb.ProposeRequest{
		SessionId: sessionID, RequestId: rand.Text(), Proposal: &pb.ProposeRequest_Call{Call: call},
	})
	if err != nil {
		return err
	}
	// Nobody else knows this request id, so a duplicate is this call's own retry, and may run. The
	// grant of an approved review belongs to whoever claimed it.
	decision := reply.GetDecision()
	if decision.GetVerdict() != pb.Verdict_VERDICT_ALLOW || decision.Grant == nil || decision.Approved {
		fmt.Println("refused:", decision.GetMessage())
		return nil
	}

	report := &pb.ReportRequest{DecisionId: decision.DecisionId}
	result, err := tool(decision.Grant)
	if err == nil {
		packed, err = anypb.New(result)
	}
	if err == nil {
		report.Report = &pb.ReportRequest_Result{Result: packed}
	} else {
		// Report an Error only when the action certainly had no effect.
		report.Report = &pb.ReportRequest_Unknown{Unknown: err.Error()}
	}
	fmt.Println("ran", action)
	// The tool has run, so the report goes out even if the caller has given up.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	_, err = agent.Report(ctx, report)
	return err
}

func shop(ctx context.Context, agent pb.AgentServiceClient) error {
	id := rand.Text()
	_, err := agent.OpenSession(ctx, &pb.OpenSessionRequest{SessionId: id, Subject: "customer-1"})
	if err != nil {
		return err
	}
	for _, query := range []string{"", "desk"} {
		params := &orderingv1.SearchDocs{Query: query}
		if err := guard(ctx, agent, id, "search_docs", params, searchDocs); err != nil {
			return err
		}
	}

	view := pb.EntityView_ENTITY_VIEW_PACKED
	reply, err := agent.GetSession(ctx, &pb.GetSessionRequest{SessionId: id, EntityView: view})
	if err != nil {
		return err
	}
	var purchase orderingv1.Purchase
	if err := reply.GetSession().GetEntities()["purchase"].GetValue().UnmarshalTo(&purchase); err != nil {
		return err
	}
	for _, product := range purchase.ProductsSeen {
		fmt.Printf("seen: %s, %d cents\n", product.Name, product.PriceCents)
	}
	return nil
}

func main() {
	connection, err := grpc.NewClient(cmp.Or(os.Getenv("STATELATCH_SIDECAR"), "127.0.0.1:7433"),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(), // An HTTP proxy must not carry grants.
		grpc.WithDefaultServiceConfig(retries))
	if err != nil {
		log.Fatal(err)
	}
	defer connection.Close()
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	if err := shop(ctx, pb.NewAgentServiceClient(connection)); err != nil {
		log.Fatal(err)
	}
}
