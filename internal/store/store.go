// Package store keeps the service's records in one DynamoDB table.
//
// An item is a key, a format version, a revision and a JSON document. Every
// read is consistent, and every change is a transaction that is conditional on
// the revisions that it read (see Update).
package store

import (
	"context"
	"errors"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
)

// The table's layout, which the deployment and the local stack both use. All
// four key attributes are strings; the index projects only keys.
const (
	PartitionKey    = "pk"
	SortKey         = "sk"
	DueIndex        = "due"
	DuePartitionKey = "due_pk"
	DueSortKey      = "due_sk"
	TTLAttribute    = "expires"
)

// Store reads and writes one table.
type Store struct {
	db    *dynamodb.Client
	table *string
}

// New returns a Store for the named table.
func New(cfg aws.Config, table string) *Store {
	return &Store{db: dynamodb.NewFromConfig(cfg), table: &table}
}

// Definition describes the table.
func Definition(name string) *dynamodb.CreateTableInput {
	keys := func(partition, sort string) []types.KeySchemaElement {
		return []types.KeySchemaElement{
			{AttributeName: &partition, KeyType: types.KeyTypeHash},
			{AttributeName: &sort, KeyType: types.KeyTypeRange},
		}
	}
	table := &dynamodb.CreateTableInput{
		TableName:   &name,
		BillingMode: types.BillingModePayPerRequest,
		KeySchema:   keys(PartitionKey, SortKey),
		GlobalSecondaryIndexes: []types.GlobalSecondaryIndex{{
			IndexName:  aws.String(DueIndex),
			KeySchema:  keys(DuePartitionKey, DueSortKey),
			Projection: &types.Projection{ProjectionType: types.ProjectionTypeKeysOnly},
		}},
	}
	for _, attribute := range []string{PartitionKey, SortKey, DuePartitionKey, DueSortKey} {
		table.AttributeDefinitions = append(table.AttributeDefinitions,
			types.AttributeDefinition{AttributeName: &attribute, AttributeType: types.ScalarAttributeTypeS})
	}
	return table
}

// CreateTable makes the table on an emulator, unless it exists.
func (s *Store) CreateTable(ctx context.Context) error {
	_, err := s.db.CreateTable(ctx, Definition(*s.table))
	if _, exists := errors.AsType[*types.ResourceInUseException](err); exists {
		return nil
	}
	if err == nil {
		_, err = s.db.UpdateTimeToLive(ctx, &dynamodb.UpdateTimeToLiveInput{
			TableName:               s.table,
			TimeToLiveSpecification: &types.TimeToLiveSpecification{AttributeName: aws.String(TTLAttribute), Enabled: aws.Bool(true)},
		})
	}
	if err != nil {
		return fmt.Errorf("create table %s: %w", *s.table, err)
	}
	return nil
}
