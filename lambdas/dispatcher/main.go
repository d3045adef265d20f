// The dispatcher function places the sandboxes that the dispatch queue names.
package main

import "sandbar/internal/lambdas"

func main() { lambdas.Main(lambdas.NewDispatcher) }
