// Package local runs the whole service on one Linux machine: the real Lambda
// handlers and hostd processes, with stand-ins for what AWS would provide.
package local
