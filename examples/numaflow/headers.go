// A Numaflow map function that reads a header of the HTTP request.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/numaproj/numaflow-go/pkg/mapper"
)

func handle(_ context.Context, keys []string, datum mapper.Datum) mapper.Messages {
	value := fmt.Sprintf("%s, with %s", datum.Value(), datum.Headers()["X-My-Header"])
	return mapper.MessagesBuilder().Append(mapper.NewMessage([]byte(value)).WithKeys(keys))
}

func main() {
	if err := mapper.NewServer(mapper.MapperFunc(handle)).Start(context.Background()); err != nil {
		log.Fatal(err)
	}
}
