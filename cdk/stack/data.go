package stack

import (
	"github.com/aws/aws-cdk-go/awscdk/v2"
	"github.com/aws/aws-cdk-go/awscdk/v2/awsdynamodb"
	"github.com/aws/aws-cdk-go/awscdk/v2/awss3"
	"github.com/aws/aws-cdk-go/awscdk/v2/awssqs"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/aws/constructs-go/constructs/v10"
	"github.com/aws/jsii-runtime-go"

	"sandbar/internal/store"
)

type data struct {
	scope constructs.Construct
	queue awssqs.Queue
}

func (d deployment) data() data {
	scope := d.scope("Data")
	d.table(scope)

	bucket := awss3.NewBucket(scope, new("Bucket"), &awss3.BucketProps{
		BucketName:        new(d.BucketName()),
		BlockPublicAccess: awss3.BlockPublicAccess_BLOCK_ALL(),
		Encryption:        awss3.BucketEncryption_S3_MANAGED,
		EnforceSSL:        new(true),
		RemovalPolicy:     awscdk.RemovalPolicy_RETAIN,
		// A table restored to an earlier time names objects that have been collected since.
		Versioned: new(true),
		LifecycleRules: &[]*awss3.LifecycleRule{{
			NoncurrentVersionExpiration:         awscdk.Duration_Days(jsii.Number(d.BackupDays)),
			ExpiredObjectDeleteMarker:           new(true),
			AbortIncompleteMultipartUploadAfter: awscdk.Duration_Days(jsii.Number(1)),
		}},
	})
	suppress(underlying(bucket), "S1", "Every wake reads many ranges, so access logs would be large; the audit log records who asked.")

	queue := awssqs.NewQueue(scope, new("Dispatch"), &awssqs.QueueProps{
		QueueName:         new(d.QueueName()),
		Encryption:        awssqs.QueueEncryption_SQS_MANAGED,
		EnforceSSL:        new(true),
		RetentionPeriod:   awscdk.Duration_Minutes(jsii.Number(10)),
		VisibilityTimeout: awscdk.Duration_Seconds(jsii.Number(2 * limits["dispatcher"].seconds)),
	})
	suppress(underlying(queue), "SQS3", "A message is only a doorbell: the work is in the table, and the reconciler rings again.")
	return data{scope, queue}
}

// table is made from the definition that the local stack uses.
func (d deployment) table(scope constructs.Construct) {
	definition := store.Definition(d.TableName())
	var attributes, indexes []any
	for _, attribute := range definition.AttributeDefinitions {
		attributes = append(attributes, &awsdynamodb.CfnTable_AttributeDefinitionProperty{
			AttributeName: attribute.AttributeName, AttributeType: new(string(attribute.AttributeType)),
		})
	}
	for _, index := range definition.GlobalSecondaryIndexes {
		indexes = append(indexes, &awsdynamodb.CfnTable_GlobalSecondaryIndexProperty{
			IndexName: index.IndexName, KeySchema: keySchema(index.KeySchema),
			Projection: &awsdynamodb.CfnTable_ProjectionProperty{ProjectionType: new(string(index.Projection.ProjectionType))},
		})
	}
	awsdynamodb.NewCfnTable(scope, new("Table"), &awsdynamodb.CfnTableProps{
		TableName:                 definition.TableName,
		BillingMode:               new(string(definition.BillingMode)),
		KeySchema:                 keySchema(definition.KeySchema),
		AttributeDefinitions:      attributes,
		GlobalSecondaryIndexes:    indexes,
		DeletionProtectionEnabled: true,
		TimeToLiveSpecification:   &awsdynamodb.CfnTable_TimeToLiveSpecificationProperty{AttributeName: new(store.TTLAttribute), Enabled: true},
		PointInTimeRecoverySpecification: &awsdynamodb.CfnTable_PointInTimeRecoverySpecificationProperty{
			PointInTimeRecoveryEnabled: true, RecoveryPeriodInDays: jsii.Number(d.BackupDays),
		},
	}).ApplyRemovalPolicy(awscdk.RemovalPolicy_RETAIN, nil)
}

func keySchema(keys []types.KeySchemaElement) []any {
	var schema []any
	for _, key := range keys {
		schema = append(schema, &awsdynamodb.CfnTable_KeySchemaProperty{AttributeName: key.AttributeName, KeyType: new(string(key.KeyType))})
	}
	return schema
}
