// The api function serves the HTTP API behind API Gateway.
package main

import "sandbar/internal/lambdas"

func main() { lambdas.Main(lambdas.NewAPI) }
