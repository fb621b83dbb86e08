// Command load is the benchmarks' client. It sends serialized requests and times each, and costs a
// small part of what a Python server spends on the same call.
//
// It reads one job a line as JSON from standard input, and answers each with a line of results.
package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "statelatch/v1"
)

type job struct {
	// Requests go to each address in turn.
	Addresses []string `json:"addresses"`
	// A gRPC method, or an HTTP URL to post to.
	Method   string   `json:"method"`
	Requests [][]byte `json:"requests"`
	InFlight int      `json:"in_flight"`
	// How many more times to send all of the requests.
	Again int `json:"again"`
	// With a rate, each request leaves at its own time, however many are in flight.
	PerSecond float64 `json:"per_second"`
	// Each follows the first address, and must get one record for each request.
	Subscribers int    `json:"subscribers"`
	Token       string `json:"token"`
}

type results struct {
	ElapsedS   float64   `json:"elapsed_s"`
	LatenciesS []float64 `json:"latencies_s"`
	Responses  [][]byte  `json:"responses"`
	// The gRPC status of each call.
	Codes []uint32 `json:"codes"`
}

// bytesCodec leaves serializing and parsing outside the timed part.
type bytesCodec struct{}

func (bytesCodec) Name() string                  { return "proto" }
func (bytesCodec) Marshal(v any) ([]byte, error) { return v.([]byte), nil }
func (bytesCodec) Unmarshal(data []byte, v any) error {
	*v.(*[]byte) = append([]byte{}, data...)
	return nil
}

var connections = map[string]*grpc.ClientConn{}

func dial(address string) *grpc.ClientConn {
	opened, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	return opened
}

func connection(address string) *grpc.ClientConn {
	if connections[address] == nil {
		connections[address] = dial(address)
	}
	return connections[address]
}

var web = http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1000}}

func call(server *grpc.ClientConn, method string, request []byte) ([]byte, error) {
	response := []byte{}
	if !strings.HasPrefix(method, "http://") {
		err := server.Invoke(context.Background(), method, request, &response, grpc.ForceCodec(bytesCodec{}))
		return response, err
	}
	answer, err := web.Post(method, "application/json", bytes.NewReader(request))
	if err != nil {
		return response, err
	}
	defer answer.Body.Close()
	return io.ReadAll(answer.Body)
}

// subscribe opens a stream on a connection of its own. The result reads so many records of it.
func subscribe(address, token string, count int) func() {
	own := dial(address)
	ctx := metadata.AppendToOutgoingContext(context.Background(), "authorization", "Bearer "+token)
	stream, err := pb.NewAuditServiceClient(own).WatchRecords(ctx, &pb.WatchRecordsRequest{FromNow: true})
	if err != nil {
		log.Fatal(err)
	}
	receive := func() int {
		response, err := stream.Recv()
		if err != nil {
			log.Fatal(err)
		}
		return len(response.GetRecords())
	}
	// The first response shows that the stream has its place.
	receive()
	return func() {
		defer own.Close()
		for count > 0 {
			count -= receive()
		}
	}
}

func (j job) run() results {
	count := len(j.Requests) * (1 + j.Again)
	out := results{0, make([]float64, count), make([][]byte, count), make([]uint32, count)}
	var servers []*grpc.ClientConn
	for _, address := range j.Addresses {
		servers = append(servers, connection(address))
	}
	send := func(index int, since time.Time) {
		response, err := call(servers[index%len(servers)], j.Method, j.Requests[index%len(j.Requests)])
		out.LatenciesS[index] = time.Since(since).Seconds()
		out.Responses[index], out.Codes[index] = response, uint32(status.Code(err))
	}

	var calls sync.WaitGroup
	for range j.Subscribers {
		calls.Go(subscribe(j.Addresses[0], j.Token, count))
	}
	start := time.Now()
	if j.PerSecond > 0 {
		for index := range count {
			// From when it was due, so that a late client cannot hide a slow server.
			due := start.Add(time.Duration(float64(index) / j.PerSecond * float64(time.Second)))
			time.Sleep(time.Until(due))
			calls.Go(func() { send(index, due) })
		}
	} else {
		var taken atomic.Int64
		for range j.InFlight {
			calls.Go(func() {
				for index := int(taken.Add(1)) - 1; index < count; index = int(taken.Add(1)) - 1 {
					send(index, time.Now())
				}
			})
		}
	}
	calls.Wait()
	out.ElapsedS = time.Since(start).Seconds()
	return out
}

func main() {
	jobs, answers := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var next job
		if err := jobs.Decode(&next); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		if err := answers.Encode(next.run()); err != nil {
			log.Fatal(err)
		}
	}
}
